"""The training loop and its components: objective, optimizer, replay buffer, saved state and callbacks."""
