modelrun_layer(ops utf8proc::utf8proc)
