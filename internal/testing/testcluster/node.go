package testcluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	nodeName          = "simulated"
	outcomeAnnotation = "sim.helmflow.io/outcome"
)

// podStates are the results of config/pod-next-state.jq. Each becomes a kwok stage.
var podStates = []string{"unpullable", "running", "ready", "crash-loop", "succeeded", "failed", "deleted"}

// LogLines returns what every simulated container has logged.
func (c *Cluster) LogLines() []string {
	return []string{"simulated container: starting", "simulated container: working", "simulated container: last line"}
}

// Finish gives the held pods that match a label selector their outcome, first waiting until
// there is one. Pods that start later are held again.
func (c *Cluster) Finish(ctx context.Context, namespace, labelSelector string, success bool) error {
	outcome := "fail"
	if success {
		outcome = "succeed"
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, outcomeAnnotation, outcome)
	pods := c.client.CoreV1().Pods(namespace)
	found := false
	return await(ctx, fmt.Sprintf("a held pod with %q in %s", labelSelector, namespace), nil, func(ctx context.Context) error {
		list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: labelSelector, FieldSelector: "status.phase=Running"})
		if err != nil {
			return err
		}
		for _, pod := range list.Items {
			if pod.Annotations[outcomeAnnotation] != "hold" || pod.DeletionTimestamp != nil {
				continue
			}
			found = true // even if the patch fails: it may have been committed
			if _, err := pods.Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				return err
			}
		}
		if !found {
			return errors.New("none is running")
		}
		return nil
	})
}

// addNode registers the node and runs a pod on it, which takes the controller manager
// (for the service account), the scheduler and the node.
func (c *Cluster) addNode(ctx context.Context) (err error) {
	if c.real {
		err = c.startRealNode(ctx)
	} else {
		_, err = c.client.CoreV1().Nodes().Create(ctx, c.simulatedNode(), metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("create the node: %w", err)
	}
	pods := c.client.CoreV1().Pods(metav1.NamespaceSystem)
	probe := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "probe"},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			Containers:    []corev1.Container{{Name: "probe", Image: Busybox, Command: []string{"true"}}},
		},
	}
	err = await(ctx, "the controller manager", c.controllers, func(ctx context.Context) error {
		_, err := pods.Create(ctx, probe, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return await(ctx, "the first pod", slices.Concat(c.controllers, c.node), func(ctx context.Context) error {
		pod, err := pods.Get(ctx, probe.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if pod.Status.Phase != corev1.PodSucceeded {
			return fmt.Errorf("it is %s on node %q: %v", pod.Status.Phase, pod.Spec.NodeName, pod.Status.ContainerStatuses)
		}
		return pods.Delete(ctx, probe.Name, metav1.DeleteOptions{})
	})
}

func (c *Cluster) simulatedNode() *corev1.Node {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("1M"),
		corev1.ResourceMemory:           resource.MustParse("1Pi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Pi"),
		corev1.ResourcePods:             resource.MustParse("1M"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:   nodeName,
			Labels: map[string]string{corev1.LabelHostname: nodeName, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"},
		},
		Status: corev1.NodeStatus{
			Capacity:        capacity,
			Allocatable:     capacity,
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(c.kubeletPort)}},
		},
	}
}
