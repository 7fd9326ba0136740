"""How the network of pt_mlp(), which is in models/, is trained within the usual loop."""
