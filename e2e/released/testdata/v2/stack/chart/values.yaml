message: hello
outcome: succeed
