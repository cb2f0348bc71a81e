"""Environments that are made elsewhere: container images, Containerfiles and Nix flakes."""
