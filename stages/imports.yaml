# What your plug-ins import from outside their folder. tdlens writes it; commit it.
watched: []
helpers: {}
