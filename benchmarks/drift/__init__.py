"""How often `monitor` cries wolf, how soon it names a change, and how fast it reads."""
