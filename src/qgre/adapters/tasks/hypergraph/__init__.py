"""From a short text to its hypergraph, in the Hypergraph Interchange Format (HIF)."""
