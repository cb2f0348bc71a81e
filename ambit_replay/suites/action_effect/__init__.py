"""The oracle for Action Effect offline consumers."""
