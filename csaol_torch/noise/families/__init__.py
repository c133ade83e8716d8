"""The families of noise, one to a module. `noise.family` finds them."""
