"""The backbones, behind one interface: a frozen trunk, a trained top and a head."""
