"""Views, and the ops that copy or rearrange elements."""
