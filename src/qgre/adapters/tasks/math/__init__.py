"""Problems with one final answer, checked by math-verify."""
