version: 1
factors: {network_shape: 2.3, network_scale: 2.1, table_shape: 2.0, result: 1.1}
