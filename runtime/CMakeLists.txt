modelrun_layer(runtime)
