add_custom_target(fa-headers)
