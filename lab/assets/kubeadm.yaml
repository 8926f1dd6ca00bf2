apiVersion: kubeadm.k8s.io/{api_version}
kind: InitConfiguration
certificateKey: "{certificate_key}"
---
apiVersion: kubeadm.k8s.io/{api_version}
kind: ClusterConfiguration
kubernetesVersion: v{kubernetes}
controlPlaneEndpoint: {endpoint}
imageRepository: {registry}
networking:
  podSubnet: 10.244.0.0/16
etcd:
  local:
    imageTag: {etcd}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack:
  # Any other value resizes the whole machine's table.
  maxPerCore: 0
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
{kubelet_settings}
