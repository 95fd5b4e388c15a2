"""An experiment's folder, its settings, and the record of what is finished."""
