"""What every program here needs: progress, the terminal, devices, downloads, files and trust."""
