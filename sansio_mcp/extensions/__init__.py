"""The official extensions: tasks, skills and apps."""
