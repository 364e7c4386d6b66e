"""How rows become a batch: planning its references and making its values. It has no sockets, so it runs anywhere."""
