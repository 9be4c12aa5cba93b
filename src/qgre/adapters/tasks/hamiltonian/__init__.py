"""From a mechanical system in words to its energies, its Hamiltonian and Hamilton's equations."""
