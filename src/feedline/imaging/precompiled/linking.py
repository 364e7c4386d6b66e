"""Joining the object files that LLVM makes for x86-64 into one block of code.

LLVM's own linker would cost every worker 50 MB. With its large code model, each reference between sections is an
absolute 64-bit address, so that is the only kind of relocation that there is to handle.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from feedline.storage.machine_code import Function

_MAGIC = b"\x7fELF\x02\x01"  # ELF with 64 bits, little-endian.
_SHT_SYMTAB, _SHT_RELA = 2, 4
_SHF_WRITE, _SHF_ALLOC = 1, 2
_R_X86_64_64 = 1
_PYTHON_WRAPPER = "_ZN7cpython"
"""How the name of Numba's own entry starts. It needs Numba's runtime and is never called, so it stays unlinked."""


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    offset: int
    size: int


class _ObjectFile:
    def __init__(self, data: bytes, content: bytearray) -> None:
        """Appends the file's code and constants to `content`."""
        if not data.startswith(_MAGIC):
            raise ValueError("not an object file for x86-64")
        self._data = data
        table, size, count, names = struct.unpack_from("<Q10x3H", data, 40)
        self._sections = [_Section(*struct.unpack_from("<2I4Q2I2Q", data, table + size * i)) for i in range(count)]
        self._starts: dict[int, int] = {}
        for number, section in enumerate(self._sections):
            is_constant = section.flags & (_SHF_ALLOC | _SHF_WRITE) == _SHF_ALLOC
            if is_constant and self._text(names, section.name) != ".eh_frame":
                content += bytes(-len(content) % max(1, section.alignment))
                self._starts[number] = len(content)
                content += self._bytes_of(section)
        [symbols] = [section for section in self._sections if section.kind == _SHT_SYMTAB]
        self._symbols = [
            _Symbol(self._text(symbols.link, name), info >> 4 > 0, *place)
            for name, info, *place in struct.iter_unpack("<IBxH2Q", self._bytes_of(symbols))
        ]

    def _bytes_of(self, section: _Section) -> bytes:
        return self._data[section.offset : section.offset + section.size]

    def _text(self, table: int, offset: int) -> str:
        return self._bytes_of(self._sections[table])[offset:].partition(b"\0")[0].decode()

    def _place_of(self, symbol: _Symbol) -> int:
        if symbol.section not in self._starts:
            raise ValueError(f"{symbol.name} is a variable")
        return self._starts[symbol.section] + symbol.offset

    def definitions(self) -> dict[str, int]:
        return {
            each.name: self._place_of(each) for each in self._symbols if each.is_global and each.section in self._starts
        }

    def addresses(self, definitions: dict[str, int]) -> Iterator[tuple[int, str, int]]:
        """Yields the items of `Function.addresses`, given the `definitions` of all files."""
        wrappers = [each for each in self._symbols if each.name.startswith(_PYTHON_WRAPPER)]
        unused = [range(self._place_of(each), self._place_of(each) + each.size) for each in wrappers]
        for section in self._sections:
            if section.kind != _SHT_RELA or section.info not in self._starts:
                continue
            for offset, kind, number, addend in struct.iter_unpack("<Q2Iq", self._bytes_of(section)):
                at, symbol = self._starts[section.info] + offset, self._symbols[number]
                if any(at in wrapper for wrapper in unused):
                    continue
                if kind != _R_X86_64_64:
                    raise ValueError(f"{symbol.name} has a relocation of type {kind}")
                if symbol.section:
                    yield at, "", self._place_of(symbol) + addend
                elif symbol.name in definitions:
                    yield at, "", definitions[symbol.name] + addend
                else:
                    yield at, symbol.name, addend


def linked(objects: Sequence[bytes], entry: str) -> Function:
    """Raises `ValueError` for code that needs more than this linker does."""
    content = bytearray()
    files = [_ObjectFile(data, content) for data in objects]
    definitions = {name: place for file in files for name, place in file.definitions().items()}
    addresses = [address for file in files for address in file.addresses(definitions)]
    return Function(bytes(content), definitions[entry], addresses)
