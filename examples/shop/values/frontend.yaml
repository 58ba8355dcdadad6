image:
  tag: "2.1.0"
apiURL: http://api
