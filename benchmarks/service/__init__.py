"""What the `startup`, `recovery`, `scale` and `soak` commands are made of. They need Linux and psutil."""
