// The typed API's members of Tensor. This is included inside the class.
