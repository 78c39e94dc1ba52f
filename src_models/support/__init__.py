"""What every program here needs: progress, the terminal, downloads, stored files and trust."""
