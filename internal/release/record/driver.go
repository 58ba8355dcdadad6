package record

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// Driver is the kind of object that holds records.
type Driver interface {
	// Kind is that of the objects.
	Kind() string
	resource() schema.GroupVersionResource
	get(ctx context.Context, client kubernetes.Interface, namespace, name string) (metav1.ObjectMeta, []byte, error)
	// put creates the object, or replaces it if meta has a resourceVersion.
	put(ctx context.Context, client kubernetes.Interface, meta metav1.ObjectMeta, payload []byte) (metav1.ObjectMeta, error)
}

// NewDriver returns the driver that a value of HELM_DRIVER names.
func NewDriver(name string) (Driver, error) {
	switch strings.ToLower(name) {
	case "", "secret", "secrets":
		return secrets{}, nil
	case "configmap", "configmaps":
		return configMaps{}, nil
	}
	return nil, redact.Errorf("the storage driver %q (HELM_DRIVER) is not supported: helmflow needs the cluster's conditional writes; use secret or configmap", name)
}

const payloadKey = "release"

type writer[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func write[T metav1.Object](ctx context.Context, client writer[T], object T) (T, error) {
	if object.GetResourceVersion() == "" {
		return client.Create(ctx, object, metav1.CreateOptions{FieldManager: kube.FieldManager})
	}
	return client.Update(ctx, object, metav1.UpdateOptions{FieldManager: kube.FieldManager})
}

type secrets struct{}

func (secrets) Kind() string { return "Secret" }

func (secrets) resource() schema.GroupVersionResource {
	return corev1.SchemeGroupVersion.WithResource("secrets")
}

func (secrets) get(ctx context.Context, client kubernetes.Interface, namespace, name string) (metav1.ObjectMeta, []byte, error) {
	secret, err := client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return metav1.ObjectMeta{}, nil, err
	}
	return secret.ObjectMeta, secret.Data[payloadKey], nil
}

func (secrets) put(ctx context.Context, client kubernetes.Interface, meta metav1.ObjectMeta, payload []byte) (metav1.ObjectMeta, error) {
	secret, err := write(ctx, client.CoreV1().Secrets(meta.Namespace),
		&corev1.Secret{ObjectMeta: meta, Type: "helm.sh/release.v1", Data: map[string][]byte{payloadKey: payload}})
	if err != nil {
		return metav1.ObjectMeta{}, err
	}
	return secret.ObjectMeta, nil
}

type configMaps struct{}

func (configMaps) Kind() string { return "ConfigMap" }

func (configMaps) resource() schema.GroupVersionResource {
	return corev1.SchemeGroupVersion.WithResource("configmaps")
}

func (configMaps) get(ctx context.Context, client kubernetes.Interface, namespace, name string) (metav1.ObjectMeta, []byte, error) {
	configMap, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return metav1.ObjectMeta{}, nil, err
	}
	return configMap.ObjectMeta, []byte(configMap.Data[payloadKey]), nil
}

func (configMaps) put(ctx context.Context, client kubernetes.Interface, meta metav1.ObjectMeta, payload []byte) (metav1.ObjectMeta, error) {
	configMap, err := write(ctx, client.CoreV1().ConfigMaps(meta.Namespace),
		&corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{payloadKey: string(payload)}})
	if err != nil {
		return metav1.ObjectMeta{}, err
	}
	return configMap.ObjectMeta, nil
}
