modelrun_layer(core)
