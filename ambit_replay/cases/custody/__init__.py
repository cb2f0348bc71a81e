"""What happens to a case after it is sealed: holds, retirements and reveals."""
