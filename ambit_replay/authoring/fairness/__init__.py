"""What a fix's tests need that only the fix has: names, signatures and exact texts."""
