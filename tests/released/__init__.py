"""State that released versions wrote, which every later version must open whole."""
