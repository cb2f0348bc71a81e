"""Blobs, trees and OCI layouts on disk."""
