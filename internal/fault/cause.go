package fault

// Cause is where an error came from. Its values are those of the label "cause" of the metric helmflow_retries.
type Cause string

// The causes on the way to the cluster.
const (
	CauseNetwork      Cause = "network"
	CauseCertificate  Cause = "certificate"
	CauseCredentials  Cause = "credentials"
	CauseUnauthorized Cause = "unauthorized"
	CauseForbidden    Cause = "forbidden"
	CauseThrottled    Cause = "throttled"
	// CauseGateway is something that has answered in the apiserver's place.
	CauseGateway Cause = "gateway"
)

// The causes in the cluster.
const (
	CauseAPIServer      Cause = "apiserver"
	CauseEtcd           Cause = "etcd"
	CauseWebhook        Cause = "webhook"
	CausePolicy         Cause = "admission-policy"
	CauseQuota          Cause = "quota"
	CauseConflict       Cause = "conflict"
	CauseTerminating    Cause = "terminating"
	CauseNotFound       Cause = "not-found"
	CauseDiscovery      Cause = "discovery"
	CauseUnknownKind    Cause = "unknown-kind"
	CauseServiceAccount Cause = "service-account"
	// CauseSourceMissing is a Secret or a ConfigMap that values or credentials are to come from.
	CauseSourceMissing Cause = "source-missing"
)

// The other causes.
const (
	CauseRepository   Cause = "repository"
	CauseChartMissing Cause = "chart-missing"
	CauseRenderer     Cause = "renderer"
	// CauseTemplateLacks is a template that misses something, which a dependency may yet bring.
	CauseTemplateLacks Cause = "template-lacks"
	CauseTemporal      Cause = "temporal"
	CauseSuperseded    Cause = "superseded"
	CausePermanent     Cause = "permanent"
	// CauseWorker is a worker that cannot serve the run, which another may.
	CauseWorker     Cause = "worker"
	CauseUnforeseen Cause = "unforeseen"
)
