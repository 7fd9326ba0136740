"""The models that retorch brings along. They know nothing of how they are trained."""
