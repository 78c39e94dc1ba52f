"""What every program here needs: progress, the terminal, downloads and stored files."""
