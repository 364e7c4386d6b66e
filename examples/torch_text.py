"""Classifies lines of text. Only the import of `DataLoader` differs from plain PyTorch.

python examples/torch_text.py reviews.tsv google-bert/bert-base-uncased

Each line of the file has a class's number, a tab and the text. The tokenizer is a Hugging Face name or a folder.
"""

import argparse
from pathlib import Path

import torch
from torch import nn
from transformers import AutoTokenizer

from feedline.torch import DataLoader


class Collate:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    def __call__(self, samples):
        labels, texts = zip(*samples, strict=True)
        tokens = self.tokenizer(list(texts), padding=True, truncation=True, max_length=128, return_tensors="pt")
        return tokens, torch.tensor(labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("tokenizer")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    torch.manual_seed(0)
    lines = (line.split("\t", 1) for line in args.file.read_text().splitlines())
    dataset = [(int(label), text) for label, text in lines]
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer)
    generator = torch.Generator().manual_seed(0)
    loader = DataLoader(
        dataset, 16, shuffle=True, num_workers=args.workers, collate_fn=Collate(tokenizer), generator=generator
    )

    embedding = nn.EmbeddingBag(len(tokenizer), 32, padding_idx=tokenizer.pad_token_id)
    model = nn.Sequential(embedding, nn.Linear(32, max(label for label, _ in dataset) + 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for epoch in range(args.epochs):
        total = 0.0
        for tokens, labels in loader:
            loss = nn.functional.cross_entropy(model(tokens["input_ids"]), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.6f}")


if __name__ == "__main__":
    main()
