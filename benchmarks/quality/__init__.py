"""A selection of graph worlds and public tables, to run after each change to the learner."""
