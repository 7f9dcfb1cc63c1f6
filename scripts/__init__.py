"""The `hone` command. In a wheel this is `hone_vla.scripts`, so it imports itself relatively."""
