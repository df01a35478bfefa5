modelrun_layer(core utf8proc::utf8proc)
