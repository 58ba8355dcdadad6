package api

// Soak is how long something must stay healthy after a deploy: its objects stay ready, no container restarts, and its checks pass.
type Soak struct {
	For    Duration `json:"for"`
	Checks []Check  `json:"checks,omitempty"`
	// Failures is the number of failed samples to tolerate.
	Failures int `json:"failures,omitempty"`
	// Unknowns is the number of unknown samples, with no time counted between them, that pauses the soak for a person. Zero means 4.
	Unknowns int `json:"unknowns,omitempty"`
}

// Check is sampled by the cluster's worker. It has one of Prometheus, HTTP and Job.
type Check struct {
	Name       string           `json:"name"`
	Prometheus *PrometheusCheck `json:"prometheus,omitempty"`
	HTTP       *HTTPCheck       `json:"http,omitempty"`
	// Job is the manifest of a Job, which runs once in a soak and must complete.
	Job string `json:"job,omitempty"`
	// Pass is CEL: over result for Prometheus, and over status, body and json for HTTP, where empty means any 2xx status.
	Pass string `json:"pass,omitempty"`
	// Every is the time between samples. Zero means 30 seconds.
	Every Duration `json:"every,omitempty"`
	// Headers are sent with each sample.
	Headers map[string]string `json:"headers,omitempty"`
	// Access is as a repository's.
	Access Access `json:"access,omitzero"`
}

// PrometheusCheck is an instant query. It has a URL, or else a Service.
type PrometheusCheck struct {
	URL string `json:"url,omitempty"`
	// Service is [https:]NAMESPACE/NAME:PORT[/PATH], which is reached through the apiserver's proxy.
	Service string `json:"service,omitempty"`
	Query   string `json:"query"`
}

// HTTPCheck is a GET request, which follows no redirect. It has a URL, or else a Service as in PrometheusCheck.
type HTTPCheck struct {
	URL     string `json:"url,omitempty"`
	Service string `json:"service,omitempty"`
}
