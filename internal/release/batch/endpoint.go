package batch

import (
	"cmp"
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// Endpoint fills in the address and the token of a receiver from its Secret, if it names one.
func (b *Batch) Endpoint(ctx context.Context, kubeContext string, to api.Endpoint) (api.Endpoint, error) {
	if to.Secret == "" {
		return to, nil
	}
	cluster, err := b.Engine.Cluster(kubeContext)
	if err != nil {
		return to, err
	}
	namespace, name, _ := strings.Cut(to.Secret, "/")
	secret, err := cluster.Typed.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if fault.Absent(err) {
		return to, fault.Permanentf("its Secret %s does not exist", to.Secret)
	} else if err != nil {
		return to, redact.Errorf("read its Secret %s: %w", to.Secret, err)
	}
	to.URL = cmp.Or(to.URL, strings.TrimSpace(string(secret.Data["url"])))
	to.Token = cmp.Or(to.Token, strings.TrimSpace(string(secret.Data["token"])))
	return to, nil
}
