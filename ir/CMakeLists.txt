modelrun_layer(ir)
