modelrun_layer(loader)
