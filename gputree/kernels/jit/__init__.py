"""How plain functions become kernels. It knows nothing of trees."""
