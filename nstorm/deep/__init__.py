"""A torch module as a compositional minimax problem."""
