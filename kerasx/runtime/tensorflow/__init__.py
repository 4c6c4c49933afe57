"""TensorFlow's versions of the runtime's functions, which the topic of the same name documents."""
