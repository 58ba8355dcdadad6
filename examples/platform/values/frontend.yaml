image:
  tag: $(vars.tag)
apiURL: https://api.$(vars.domain)
