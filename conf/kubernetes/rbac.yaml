# All that linkd needs of Kubernetes. Each namespace that it finds servers in needs the Role, and a
# RoleBinding to this account.

apiVersion: v1
kind: ServiceAccount
metadata:
  name: linkd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: linkd
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: linkd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: linkd}
subjects:
  - {kind: ServiceAccount, name: linkd}  # from another namespace, add `namespace`
