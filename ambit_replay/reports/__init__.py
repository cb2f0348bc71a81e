"""What people read: transcripts, statistics, claims and exports."""
