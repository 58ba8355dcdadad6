package view

import (
	"cmp"
	"context"
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
)

// ValuesKey is the key of a source that names none.
const ValuesKey = "values.yaml"

// Locate finds a source that is named NAMESPACE/NAME, or by a bare name in a namespace.
func Locate(namespace string, from api.ValuesFrom) types.NamespacedName {
	ref := cmp.Or(from.Secret, from.ConfigMap)
	if other, name, found := strings.Cut(ref, "/"); found {
		return types.NamespacedName{Namespace: other, Name: name}
	}
	return types.NamespacedName{Namespace: namespace, Name: ref}
}

// ReadSource returns all keys of a Secret or a ConfigMap.
func ReadSource(ctx context.Context, cluster *kube.Cluster, namespace string, from api.ValuesFrom) (map[string][]byte, error) {
	at := Locate(namespace, from)
	if from.Secret != "" {
		secret, err := cluster.Typed.CoreV1().Secrets(at.Namespace).Get(ctx, at.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return secret.Data, nil
	}
	configMap, err := cluster.Typed.CoreV1().ConfigMaps(at.Namespace).Get(ctx, at.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, value := range configMap.Data {
		data[key] = []byte(value)
	}
	return data, nil
}
