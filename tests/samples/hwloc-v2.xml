<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" cpuset="0x0000ffff">
<info name="HostName" value="sample-host"/>
<object type="Package" os_index="0" cpuset="0x00000f0f">
<object type="NUMANode" os_index="0" cpuset="0x00000f0f" local_memory="135291469824"/>
<object type="Bridge" bridge_type="0-1">
<object type="Bridge" pci_busid="0000:08:00.0" pci_type="0604 [8086:352a] [0000:0000] 00" pci_link_speed="15.752">
<object type="Bridge" pci_busid="0000:09:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="15.752">
<object type="Bridge" pci_busid="0000:0a:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="31.504">
<object type="PCIDev" pci_busid="0000:0b:00.0" pci_type="0300 [10de:2230] [0000:0000] 00" pci_link_speed="31.504"/>
</object>
<object type="Bridge" pci_busid="0000:0a:01.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="31.504">
<object type="PCIDev" pci_busid="0000:0c:00.0" pci_type="0300 [10de:2230] [0000:0000] 00" pci_link_speed="31.504"/>
</object>
<object type="Bridge" pci_busid="0000:0a:02.0" pci_type="0604 [10b5:8747] [0000:0000] 00" pci_link_speed="31.504">
<object type="PCIDev" pci_busid="0000:0d:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.504"/>
</object>
</object>
</object>
</object>
</object>
<object type="Package" os_index="1" cpuset="0x0000f0f0">
<object type="NUMANode" os_index="1" cpuset="0x0000f0f0" local_memory="135291469824"/>
<object type="Bridge" bridge_type="0-1">
<object type="Bridge" pci_busid="0000:10:00.0" pci_type="0604 [8086:352a] [0000:0000] 00" pci_link_speed="7.876">
<object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0108 [144d:a824] [0000:0000] 00" pci_link_speed="7.876"/>
</object>
</object>
</object>
</object>
</topology>
