modelrun_layer(format flatbuffers::flatbuffers libzip::zip)
