modelrun_layer(ops)
