modelrun_layer(backends DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
