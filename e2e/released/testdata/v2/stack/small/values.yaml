message: hello
extra: true
